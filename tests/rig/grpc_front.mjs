// What stands before a real Temporal server: TLS, a client's certificate, and an API key.
// Arguments: the folder of the certificates, the server's address, the key. It prints its port.
import { readFileSync } from "node:fs";
import http2 from "node:http2";

const [folder, address, key] = process.argv.slice(2);
const [ca, cert, secret] = ["ca.pem", "site.pem", "site.key"].map((name) =>
  readFileSync(`${folder}/${name}`),
);
const upstream = http2.connect(`http://${address}`);
const front = http2.createSecureServer({ ca, cert, key: secret, requestCert: true });

front.on("stream", (stream, headers) => {
  stream.on("error", () => {});
  if (headers.authorization !== `Bearer ${key}`) {
    const refusal = { "grpc-status": 16, "grpc-message": "wrong key" };
    return stream.respond({ "content-type": "application/grpc", ...refusal }, { endStream: true });
  }
  const call = upstream.request({ ...headers, ":scheme": "http" });
  let trailers = {};
  call.on("error", () => stream.destroy());
  call.on("trailers", (given) => (trailers = given));
  call.on("response", (given) => {
    if (stream.destroyed) return;
    const isAll = "grpc-status" in given;
    stream.respond(given, { endStream: isAll, waitForTrailers: !isAll });
    if (!isAll) call.pipe(stream);
  });
  stream.on("wantTrailers", () => stream.sendTrailers(trailers));
  stream.on("close", () => call.close(http2.constants.NGHTTP2_CANCEL));
  stream.pipe(call);
});
front.listen(0, "127.0.0.1", () => console.log(front.address().port));
