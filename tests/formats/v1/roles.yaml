apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rayinfra-plan
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  verbs:
  - get
  - list
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  resourceNames:
  - rayinfra-reaper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rayinfra-apply
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - pods/portforward
  - services/proxy
  verbs:
  - get
  - create
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
  - watch
  - create
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - delete
- apiGroups:
  - ''
  resources:
  - serviceaccounts
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - serviceaccounts
  verbs:
  - get
  - update
  - delete
  resourceNames:
  - rayinfra-reaper
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - update
  - delete
  resourceNames:
  - rayinfra-reaper
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - update
  - delete
  resourceNames:
  - rayinfra-reaper
  - rayinfra-reaper-tokens
