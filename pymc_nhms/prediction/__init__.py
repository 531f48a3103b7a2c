"""What a model says of regimes and rows: decodings, forecasts, streams and back-tests."""
