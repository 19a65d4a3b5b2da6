"""Reading data sets, images and imported predictions. Nothing here imports Kedro."""
