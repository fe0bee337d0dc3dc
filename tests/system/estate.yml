# What an estate's playbook does to its broker. A second run must change nothing.
- name: Set up the broker
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Enable a plugin
      community.rabbitmq.rabbitmq_plugin:
        names: rabbitmq_mqtt
        new_only: true
    - name: Enable a feature flag
      community.rabbitmq.rabbitmq_feature_flag:
        name: quorum_queue
    - name: Add a virtual host
      community.rabbitmq.rabbitmq_vhost:
        name: shop
    - name: Limit it
      community.rabbitmq.rabbitmq_vhost_limits:
        vhost: shop
        max_queues: 50
    - name: Add a user
      community.rabbitmq.rabbitmq_user:
        user: ann
        password: secret
        update_password: always
        tags: management
        permissions:
          - {vhost: shop, configure_priv: .*, write_priv: .*, read_priv: .*}
        topic_permissions:
          - {vhost: shop, exchange: amq.topic, write_priv: ^a, read_priv: ^b}
    - name: Limit the user
      community.rabbitmq.rabbitmq_user_limits:
        user: ann
        max_connections: 5
        max_channels: 50
    - name: Set a policy
      community.rabbitmq.rabbitmq_policy:
        name: short
        vhost: shop
        pattern: ^jobs
        tags: {max-length: 10}
    - name: Set a parameter
      community.rabbitmq.rabbitmq_parameter:
        component: operator_policy
        name: cap
        vhost: shop
        value: '{"pattern":"^jobs","definition":{"max-length":5},"priority":0,"apply-to":"all"}'
    - name: Set a global parameter
      community.rabbitmq.rabbitmq_global_parameter:
        name: region
        value: "{{ {'name': 'eu'} | to_json }}"
    - name: Declare an exchange
      community.rabbitmq.rabbitmq_exchange: &api
        name: orders
        vhost: shop
        login_user: ann
        login_password: secret
        login_host: 127.0.0.1
        login_port: "{{ port }}"
    - name: Declare a queue
      community.rabbitmq.rabbitmq_queue:
        <<: *api
        name: jobs
    - name: Bind them
      community.rabbitmq.rabbitmq_binding:
        <<: *api
        destination: jobs
        destination_type: queue
        routing_key: new
