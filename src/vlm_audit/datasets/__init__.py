"""The custom Kedro datasets."""
