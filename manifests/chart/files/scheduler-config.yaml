# kube-scheduler with the gpugate extender beside it on loopback.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # Enough for the best node to win against the built-in plugins, which spread pods. The extender itself steps aside
    # for a pod's own preferences.
    weight: 5
    nodeCacheCapable: true
    # When the extender is down or slow, the scheduler goes on with its own checks.
    ignorable: true
    httpTimeout: 1s
    # Only pods that name one of these are sent. Wildcards are not allowed: add any other MIG profile that you use.
    # ignoredByScheduler stays false, since only the scheduler's own count is free of races.
    managedResources:
      - name: nvidia.com/gpu
      - name: nvidia.com/gpu.shared
      - name: nvidia.com/mig-1g.5gb
      - name: nvidia.com/mig-1g.5gb.me
      - name: nvidia.com/mig-1g.6gb
      - name: nvidia.com/mig-1g.6gb.me
      - name: nvidia.com/mig-1g.10gb
      - name: nvidia.com/mig-1g.10gb.me
      - name: nvidia.com/mig-1g.12gb
      - name: nvidia.com/mig-1g.12gb.me
      - name: nvidia.com/mig-1g.18gb
      - name: nvidia.com/mig-1g.18gb.me
      - name: nvidia.com/mig-1g.20gb
      - name: nvidia.com/mig-1g.23gb
      - name: nvidia.com/mig-1g.24gb
      - name: nvidia.com/mig-1g.35gb
      - name: nvidia.com/mig-1g.45gb
      - name: nvidia.com/mig-2g.10gb
      - name: nvidia.com/mig-2g.12gb
      - name: nvidia.com/mig-2g.20gb
      - name: nvidia.com/mig-2g.24gb
      - name: nvidia.com/mig-2g.35gb
      - name: nvidia.com/mig-2g.45gb
      - name: nvidia.com/mig-3g.20gb
      - name: nvidia.com/mig-3g.40gb
      - name: nvidia.com/mig-3g.47gb
      - name: nvidia.com/mig-3g.48gb
      - name: nvidia.com/mig-3g.71gb
      - name: nvidia.com/mig-3g.90gb
      - name: nvidia.com/mig-4g.20gb
      - name: nvidia.com/mig-4g.24gb
      - name: nvidia.com/mig-4g.40gb
      - name: nvidia.com/mig-4g.47gb
      - name: nvidia.com/mig-4g.48gb
      - name: nvidia.com/mig-4g.71gb
      - name: nvidia.com/mig-4g.90gb
      - name: nvidia.com/mig-7g.40gb
      - name: nvidia.com/mig-7g.80gb
      - name: nvidia.com/mig-7g.94gb
      - name: nvidia.com/mig-7g.96gb
      - name: nvidia.com/mig-7g.141gb
      - name: nvidia.com/mig-7g.180gb
