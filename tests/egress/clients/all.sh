# Has every client ask each host, and prints "CLIENT HOST ANSWER".
node --no-warnings fetch.mjs "$@"
java -XX:TieredStopAtLevel=1 Fetch.java "$@"
for host; do
    key="x-api-key: $API_KEY"
    echo "curl $host $(curl -sf -H "$key" "https://$host/curl" || echo failed)"
    echo "curl-direct $host $(curl -sf --noproxy '*' -H "$key" "https://$host/curl-direct" || echo failed)"
    echo "git $host $(git clone -q -c "http.extraHeader=$key" "https://$host/git" "/tmp/$host" && cat "/tmp/$host/greeting" || echo failed)"
    echo "python $host $(python3 -c 'import os, sys, urllib.request as r
print(r.urlopen(r.Request(sys.argv[1], headers={"x-api-key": os.environ["API_KEY"]})).read().decode())' "https://$host/python" || echo failed)"
done
