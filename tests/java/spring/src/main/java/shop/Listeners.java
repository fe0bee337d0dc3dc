package shop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.annotation.Exchange;
import org.springframework.amqp.rabbit.annotation.Queue;
import org.springframework.amqp.rabbit.annotation.QueueBinding;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** The listeners, and what they have seen. */
@RestController
class Listeners {
    private final List<String> seen = new CopyOnWriteArrayList<>();

    @GetMapping("/seen")
    List<String> seen() {
        return seen;
    }

    @RabbitListener(queues = "orders")
    void order(String order) {
        seen.add("order: " + order);
        if (order.equals("impossible")) {
            throw new IllegalArgumentException(order);
        }
    }

    @RabbitListener(queues = "failed")
    void failed(Message message) {
        Map<String, ?> death = message.getMessageProperties().getXDeathHeader().get(0);
        seen.add(death.get("reason") + " in " + death.get("queue") + ": " + new String(message.getBody()));
    }

    @RabbitListener(queues = "prices")
    String price(String item) {
        return item + " costs " + item.length();
    }

    /** This queue ends with its connection, so Spring has to declare it again after a restart. */
    @RabbitListener(bindings = @QueueBinding(value = @Queue, exchange = @Exchange("shop"), key = "notice"))
    void notice(String notice) {
        seen.add("notice: " + notice);
    }
}
