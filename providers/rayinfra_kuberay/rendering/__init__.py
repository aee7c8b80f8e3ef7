"""Resources as Kubernetes objects. Pure."""
