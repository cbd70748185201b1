"""Which files a path stands for, and opening them, for `build` and `convert` alike."""
