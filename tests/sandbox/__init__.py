"""A one-node Kubernetes with the KubeRay operator, in namespaces that have no route out.

`install` uses only the standard library, so that it can run while pip is still installing.
"""
