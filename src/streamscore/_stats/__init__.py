"""Standard errors, confidence intervals and hypothesis tests."""
