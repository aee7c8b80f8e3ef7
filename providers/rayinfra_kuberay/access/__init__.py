"""Which API server to talk to, by which route, and as whom: the answers that kubectl would give.

The Kubernetes client's own loader answers differently, and takes half a second to import. So the
client is loaded only for credential plugins, a pod's service account and tunnels.
"""
