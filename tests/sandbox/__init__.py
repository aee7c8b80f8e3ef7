"""A one-node Kubernetes with the KubeRay operator, in namespaces that have no route out.

Only the standard library is used, so that set-up can run while pip is still installing.
"""
