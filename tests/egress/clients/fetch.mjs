for (const host of process.argv.slice(2)) {
  const text = await fetch(`https://${host}/node`, { headers: { "x-api-key": process.env.API_KEY } }).then(
    (reply) => reply.text(),
    () => "failed",
  );
  console.log(`node ${host} ${text}`);
}
