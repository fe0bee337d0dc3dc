package shop;

import jakarta.ejb.ActivationConfigProperty;
import jakarta.ejb.EJB;
import jakarta.ejb.EJBException;
import jakarta.ejb.MessageDriven;
import jakarta.jms.JMSDestinationDefinition;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageListener;

/** A durable subscriber. */
@JMSDestinationDefinition(name = "java:app/news", interfaceName = "jakarta.jms.Topic", destinationName = "news")
@MessageDriven(activationConfig = {
    @ActivationConfigProperty(propertyName = "destinationLookup", propertyValue = "java:app/news"),
    @ActivationConfigProperty(propertyName = "destinationType", propertyValue = "jakarta.jms.Topic"),
    @ActivationConfigProperty(propertyName = "subscriptionDurability", propertyValue = "Durable"),
    @ActivationConfigProperty(propertyName = "clientId", propertyValue = "shop"),
    @ActivationConfigProperty(propertyName = "subscriptionName", propertyValue = "reader"),
    @ActivationConfigProperty(propertyName = "endpointExceptionRedeliveryAttempts", propertyValue = "200"),
})
public class News implements MessageListener {
    @EJB
    private Results results;

    @Override
    public void onMessage(Message message) {
        try {
            results.report("news: " + message.getBody(String.class));
        } catch (JMSException e) {
            throw new EJBException(e);
        }
    }
}
