"""Evaluates an online learner in River, on FiveThirtyEight's "Trump Approval Ratings"."""

from river import datasets, evaluate, linear_model, preprocessing

from streamscore.river import MSE, R2, RSE, Rolling

model = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
# The first predictions have large errors. They stay in the cumulative metrics but are evicted from the window.
metrics = MSE() + R2() + RSE(n_features=6) + Rolling(R2(), window=200)
print(evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics))
