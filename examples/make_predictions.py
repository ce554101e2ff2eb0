"""Writes predictions.csv: the daily approval rating and the predictions of two online models.

The data is FiveThirtyEight's "Trump Approval Ratings", as bundled with River.
"""

import csv
import datetime as dt

from river import datasets, linear_model, preprocessing

model = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
WARM_UP_DAYS = 100  # the model is trained on these days, but no prediction is written

with open("predictions.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["date", "year", "weekday", "approval", "linear", "last_value"])
    previous_approval = None
    for day, (polls, approval) in enumerate(datasets.TrumpApproval()):
        date = dt.date.fromordinal(polls["ordinal_date"])
        if day >= WARM_UP_DAYS:
            prediction = round(model.predict_one(polls), 4)
            writer.writerow([date, date.year, f"{date:%a}", approval, prediction, previous_approval])
        model.learn_one(polls, approval)
        previous_approval = approval
