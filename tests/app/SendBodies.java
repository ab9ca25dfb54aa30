import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Sends each METHOD URL BODY of its arguments with the default client, and prints the responses. */
public class SendBodies {
    public static void main(String[] arguments) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (int index = 0; index < arguments.length; index += 3) {
            HttpRequest request = HttpRequest.newBuilder(URI.create(arguments[index + 1]))
                .method(arguments[index], HttpRequest.BodyPublishers.ofString(arguments[index + 2]))
                .build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
