"""The `relnet` command: the only code that joins the data pipelines to the models."""
