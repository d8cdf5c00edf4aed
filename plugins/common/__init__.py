"""Scene-aware routines that several plugins share. Plugins of other packages may use them too."""
