package shop;

import jakarta.annotation.Resource;
import jakarta.ejb.Stateless;
import jakarta.inject.Inject;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSDestinationDefinition;
import jakarta.jms.Queue;

/** Tells the test what has happened, as part of the caller's transaction. */
@Stateless
@JMSDestinationDefinition(name = "java:app/results", interfaceName = "jakarta.jms.Queue", destinationName = "results")
public class Results {
    @Inject
    private JMSContext context;

    @Resource(lookup = "java:app/results")
    private Queue results;

    public void report(String text) {
        context.createProducer().send(results, text);
    }
}
