"""Pure functions of arrays: search, interpolation, integration and binning."""
