// Command client does with RabbitMQ's Go library what a service would, and fails at the first surprise.
// Its argument is the broker's URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const jobs = 200

func main() {
	connection := must(amqp.DialConfig(os.Args[1], amqp.Config{
		Properties: amqp.Table{"connection_name": "go-service"},
	}))
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, scenario := range []func(context.Context, *amqp.Channel){workQueue, returns, directReply, stream, refusal} {
		scenario(ctx, must(connection.Channel()))
	}
	check(connection.Close())
	fmt.Println("done")
}

func workQueue(ctx context.Context, channel *amqp.Channel) {
	quorum := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	queue := must(channel.QueueDeclare("jobs", true, false, false, false, quorum))
	check(channel.Confirm(false))
	stamp := time.Unix(1_700_000_000, 0)
	var confirms []*amqp.DeferredConfirmation
	for number := int64(0); number < jobs; number++ {
		headers := amqp.Table{"number": number, "price": amqp.Decimal{Scale: 2, Value: 199}}
		message := amqp.Publishing{Headers: headers, Timestamp: stamp, DeliveryMode: amqp.Persistent}
		confirms = append(confirms,
			must(channel.PublishWithDeferredConfirmWithContext(ctx, "", queue.Name, true, false, message)))
	}
	for _, confirm := range confirms {
		expect(must(confirm.WaitContext(ctx)), "a job is confirmed")
	}
	check(channel.Qos(10, 0, false))
	deliveries := must(channel.ConsumeWithContext(ctx, queue.Name, "", false, false, false, false, nil))
	for number := int64(0); number < jobs; number++ {
		job := <-deliveries
		expect(job.Headers["number"] == number, "jobs come in order")
		expect(job.Headers["price"] == amqp.Decimal{Scale: 2, Value: 199}, "a decimal survives")
		expect(job.Timestamp.Equal(stamp), "the timestamp survives")
		check(job.Ack(false))
	}
	expect(must(channel.QueueDelete(queue.Name, false, false, false)) == 0, "no job is left")
}

func returns(ctx context.Context, channel *amqp.Channel) {
	returned := channel.NotifyReturn(make(chan amqp.Return, 1))
	check(channel.PublishWithContext(ctx, "amq.direct", "nowhere", true, false, amqp.Publishing{}))
	expect((<-returned).ReplyCode == amqp.NoRoute, "an unroutable message comes back")
}

func directReply(ctx context.Context, channel *amqp.Channel) {
	const address = "amq.rabbitmq.reply-to"
	queue := must(channel.QueueDeclare("", false, true, true, false, nil))
	requests := must(channel.ConsumeWithContext(ctx, queue.Name, "", true, false, false, false, nil))
	replies := must(channel.ConsumeWithContext(ctx, address, "", true, false, false, false, nil))
	check(channel.PublishWithContext(ctx, "", queue.Name, false, false, amqp.Publishing{ReplyTo: address}))
	answer := amqp.Publishing{Body: []byte("pong")}
	check(channel.PublishWithContext(ctx, "", (<-requests).ReplyTo, false, false, answer))
	expect(string((<-replies).Body) == "pong", "the reply arrives")
}

func stream(ctx context.Context, channel *amqp.Channel) {
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream}
	queue := must(channel.QueueDeclare("events", true, false, false, false, arguments))
	for _, body := range []string{"a", "b", "c"} {
		check(channel.PublishWithContext(ctx, "", queue.Name, false, false, amqp.Publishing{Body: []byte(body)}))
	}
	check(channel.Qos(10, 0, false))
	from := amqp.Table{"x-stream-offset": 1}
	events := must(channel.ConsumeWithContext(ctx, queue.Name, "", false, false, false, false, from))
	expect(string((<-events).Body) == "b", "a stream is read from its offset")
}

func refusal(_ context.Context, channel *amqp.Channel) {
	_, err := channel.QueueDeclarePassive("absent", false, false, false, false, nil)
	var cause *amqp.Error
	expect(errors.As(err, &cause) && cause.Code == amqp.NotFound, "a missing queue is named as such")
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func expect(holds bool, what string) {
	if !holds {
		log.Panicf("it is not so that %s", what)
	}
}
