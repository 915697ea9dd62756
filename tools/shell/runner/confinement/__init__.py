"""How the kernel confines commands: namespaces and mounts, Landlock, and seccomp."""
