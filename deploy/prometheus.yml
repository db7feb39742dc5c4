global:
  scrape_interval: 5s

scrape_configs:
  - job_name: gradwire
    # The services of docker-compose.yml. A name whose profile is off has no addresses.
    dns_sd_configs:
      - names: [gradwire, secure, gpu, replica, shard-0, shard-1]
        type: A
        port: 9464
        refresh_interval: 10s
