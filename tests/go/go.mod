module client

go 1.21

require github.com/rabbitmq/amqp091-go v1.17.0
