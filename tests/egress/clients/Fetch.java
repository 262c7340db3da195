import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

public class Fetch {
    public static void main(String[] hosts) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (String host : hosts) {
            HttpRequest request = HttpRequest.newBuilder(URI.create("https://" + host + "/java"))
                    .header("x-api-key", System.getenv("API_KEY")).build();
            try {
                System.out.println("java " + host + " " + client.send(request, HttpResponse.BodyHandlers.ofString()).body());
            } catch (java.io.IOException error) {
                System.out.println("java " + host + " failed");
            }
        }
    }
}
