version: 1
disable_existing_loggers: false

formatters:
  plain:
    format: "%(asctime)s %(levelname)s %(message)s"
    datefmt: "%H:%M:%S"

handlers:
  console:
    class: logging.StreamHandler
    formatter: plain
    stream: ext://sys.stdout

loggers:
  vlm_audit: {level: INFO}
  kedro: {level: WARNING}
  # These two repeat a failure that is about to be shown, with advice that does not apply here.
  kedro.pipeline.node: {level: CRITICAL}
  kedro.runner: {level: ERROR}

root:
  handlers: [console]
