package shop;

import java.security.Principal;
import org.springframework.context.event.EventListener;
import org.springframework.messaging.handler.annotation.DestinationVariable;
import org.springframework.messaging.handler.annotation.MessageMapping;
import org.springframework.messaging.handler.annotation.SendTo;
import org.springframework.messaging.simp.SimpMessagingTemplate;
import org.springframework.messaging.simp.broker.BrokerAvailabilityEvent;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Chat {
    private final SimpMessagingTemplate template;
    private volatile boolean isRelayUp;

    Chat(SimpMessagingTemplate template) {
        this.template = template;
    }

    @MessageMapping("/say")
    @SendTo("/topic/room")
    String say(String text, Principal user) {
        return user.getName() + " says " + text;
    }

    @MessageMapping("/whisper/{to}")
    void whisper(@DestinationVariable String to, String text, Principal user) {
        template.convertAndSendToUser(to, "/queue/private", user.getName() + " whispers " + text);
    }

    @EventListener
    void onAvailability(BrokerAvailabilityEvent event) {
        isRelayUp = event.isBrokerAvailable();
    }

    @GetMapping("/relay")
    boolean isRelayUp() {
        return isRelayUp;
    }
}
