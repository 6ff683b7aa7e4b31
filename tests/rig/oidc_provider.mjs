// A real OpenID Connect provider, with its own pages for signing in. Any password will do.
// The login NAME or NAME+MORE is that subject, with the address NAME@example.org.

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const { folder, clients } = JSON.parse(process.env.SETTINGS);
const key = (...kind) => generateKeyPairSync(...kind).privateKey.export({ format: "jwk" });
const tls = { cert: readFileSync(`${folder}/site.pem`), key: readFileSync(`${folder}/site.key`) };

const server = createServer(tls).listen(0, "127.0.0.1", () => {
  const issuer = `https://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients,
    jwks: { keys: [key("rsa", { modulusLength: 2048 }), key("ec", { namedCurve: "P-256" })] },
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({
        sub,
        email: `${sub.split("+")[0]}@example.org`,
        email_verified: !sub.endsWith("+unverified"),
      }),
    }),
  });
  server.on("request", provider.callback());
  console.log(issuer);
});
