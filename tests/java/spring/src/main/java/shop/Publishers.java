package shop;

import java.util.concurrent.TimeUnit;
import org.springframework.amqp.core.ReturnedMessage;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Publishers {
    private static final int SECONDS = 60;

    private final RabbitTemplate template;

    Publishers(RabbitTemplate template) {
        this.template = template;
        template.setReplyTimeout(TimeUnit.SECONDS.toMillis(SECONDS));
    }

    /** Answers with what the broker made of the message. */
    @PostMapping("/publish/{key}/{text}")
    String publish(@PathVariable String key, @PathVariable String text) throws Exception {
        CorrelationData correlation = new CorrelationData();
        template.convertAndSend("shop", key, text, correlation);
        boolean isAcknowledged = correlation.getFuture().get(SECONDS, TimeUnit.SECONDS).isAck();
        ReturnedMessage returned = correlation.getReturned();
        if (returned != null) {
            return "returned: " + returned.getReplyText();
        }
        return isAcknowledged ? "confirmed" : "refused";
    }

    @PostMapping("/price/{item}")
    String price(@PathVariable String item) {
        return (String) template.convertSendAndReceive("prices", item);
    }
}
