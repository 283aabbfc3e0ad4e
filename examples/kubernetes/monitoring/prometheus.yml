# Merge this into your Prometheus configuration.
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: hamipy
    # `namespace`, `pod` and `container` name the tenant, not the coordinator.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [hamipy]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node
