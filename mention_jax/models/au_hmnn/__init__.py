"""AU-HMNN, U-HMNN and U-MNN."""
