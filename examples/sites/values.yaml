# For Tenantry's chart, after: kubectl create configmap sites --from-file examples/sites/sites.py
watcher:
  kinds:
    - &site {apiVersion: example.com/v1, kind: Site, resource: sites}
    - &theme {apiVersion: example.com/v1, kind: Theme, resource: themes}
handlers:
  modules: [sites]
  existingConfigMap: sites
  owns:
    - {apiVersion: v1, kind: ConfigMap, resource: configmaps}
    - {apiVersion: apps/v1, kind: Deployment, resource: deployments}
  watches: [*site, *theme]
  finalizers: true
