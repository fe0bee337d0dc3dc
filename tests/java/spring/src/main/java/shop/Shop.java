package shop;

import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.DirectExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

@SpringBootApplication
public class Shop {
    public static void main(String[] arguments) {
        SpringApplication.run(Shop.class, arguments);
    }

    @Bean
    Declarables topology() {
        DirectExchange shop = new DirectExchange("shop");
        Queue orders = QueueBuilder.durable("orders").quorum().deadLetterExchange("").deadLetterRoutingKey("failed").build();
        Queue full = QueueBuilder.durable("full").maxLength(0L).overflow(QueueBuilder.Overflow.rejectPublish).build();
        return new Declarables(
                shop,
                orders,
                full,
                new Queue("failed"),
                new Queue("prices"),
                BindingBuilder.bind(orders).to(shop).with("order"),
                BindingBuilder.bind(full).to(shop).with("full"));
    }
}
