package shop;

import jakarta.annotation.Resource;
import jakarta.ejb.ActivationConfigProperty;
import jakarta.ejb.EJB;
import jakarta.ejb.EJBException;
import jakarta.ejb.MessageDriven;
import jakarta.ejb.MessageDrivenContext;
import jakarta.jms.JMSDestinationDefinition;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageListener;

/** Takes each order and reports it in one transaction. The first try at a difficult one is rolled back. */
@JMSDestinationDefinition(name = "java:app/orders", interfaceName = "jakarta.jms.Queue", destinationName = "orders")
@MessageDriven(activationConfig = {
    @ActivationConfigProperty(propertyName = "destinationLookup", propertyValue = "java:app/orders"),
    @ActivationConfigProperty(propertyName = "destinationType", propertyValue = "jakarta.jms.Queue"),
    @ActivationConfigProperty(propertyName = "endpointExceptionRedeliveryAttempts", propertyValue = "200"),
})
public class Orders implements MessageListener {
    @EJB
    private Results results;

    @Resource
    private MessageDrivenContext container;

    @Override
    public void onMessage(Message message) {
        try {
            String order = message.getBody(String.class);
            results.report((message.getJMSRedelivered() ? "order again: " : "order: ") + order);
            if (order.equals("difficult") && !message.getJMSRedelivered()) {
                container.setRollbackOnly();
            }
        } catch (JMSException e) {
            throw new EJBException(e);
        }
    }
}
