# Three nodes on three NATS servers, to try a cluster on one machine:
#
#   FERRYMQ_PASSWORD='a long one' NATS_PASSWORD=$(openssl rand -hex 16) docker compose up --build
#
# Log in as `ops`. Only the nodes can reach NATS, and they log in to it as `ferrymq`. NATS_PASSWORD
# goes into URLs, so make it of letters and digits.
name: ferrymq

# NATS reads a variable as it reads its file, so the value needs quotes of its own.
x-nats-login: &nats-login
  NATS_PASSWORD: '"${NATS_PASSWORD:?choose a password for NATS}"'
  NATS_ROUTES: >-
    ["nats://route:${NATS_PASSWORD}@nats1:6222",
    "nats://route:${NATS_PASSWORD}@nats2:6222",
    "nats://route:${NATS_PASSWORD}@nats3:6222"]

x-nats: &nats
  image: nats:2.15
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped
  networks: [nats]

x-node: &node
  build: ../..
  restart: unless-stopped
  networks: [default, nats]
  depends_on: [nats1, nats2, nats3]
  environment:
    RABBITMQ_DEFAULT_USER: ops
    RABBITMQ_DEFAULT_PASS: ${FERRYMQ_PASSWORD:?choose a password for the user ops}
    NATS_PASSWORD: ${NATS_PASSWORD:?choose a password for NATS}

services:
  nats1:
    <<: *nats
    environment: { <<: *nats-login, SERVER_NAME: nats1 }
    volumes: [nats1:/data, ./nats.conf:/etc/nats/nats.conf:ro]
  nats2:
    <<: *nats
    environment: { <<: *nats-login, SERVER_NAME: nats2 }
    volumes: [nats2:/data, ./nats.conf:/etc/nats/nats.conf:ro]
  nats3:
    <<: *nats
    environment: { <<: *nats-login, SERVER_NAME: nats3 }
    volumes: [nats3:/data, ./nats.conf:/etc/nats/nats.conf:ro]

  # AMQP, MQTT, STOMP and the console: at their usual ports, then 100 and 200 higher.
  node1:
    <<: *node
    hostname: node1
    ports: ["5672:5672", "1883:1883", "61613:61613", "15672:15672"]
    volumes: [node1:/var/lib/ferrymq, ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro]
  node2:
    <<: *node
    hostname: node2
    ports: ["5772:5672", "1983:1883", "61713:61613", "15772:15672"]
    volumes: [node2:/var/lib/ferrymq, ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro]
  node3:
    <<: *node
    hostname: node3
    ports: ["5872:5672", "2083:1883", "61813:61613", "15872:15672"]
    volumes: [node3:/var/lib/ferrymq, ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro]

networks:
  nats:
    internal: true

volumes:
  nats1:
  nats2:
  nats3:
  node1:
  node2:
  node3:
