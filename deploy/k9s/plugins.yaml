# Merge this into the plugins.yaml that `k9s info` names.
plugins:
  volgrow-explain:
    shortCut: Shift-X
    description: Explain disk
    scopes: [persistentvolumeclaims, pods, statefulsets, deployments]
    background: false
    command: sh
    # The names are arguments, so the shell never reads them as code.
    args:
      - -c
      - volgrow explain "$@" 2>&1 | less
      - sh
      - $RESOURCE_NAME/$NAME
      - --namespace=$NAMESPACE
      - --context=$CONTEXT
