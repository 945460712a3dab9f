# Add this job to your Prometheus's configuration, with a target for each 'glmon serve'.
scrape_configs:
  - job_name: glmon
    scrape_interval: 15s
    static_configs:
      - targets:
          - 127.0.0.1:9747
