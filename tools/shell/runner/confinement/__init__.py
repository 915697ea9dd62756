"""The kernel's fences around commands: namespaces and mounts, Landlock, and seccomp."""
