"""The names that scripts use, written once over `runtime.Runtime` for scripts and trusted programs alike."""
