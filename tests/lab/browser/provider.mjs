// oidc-provider, with a login form that asks only for a name. Some names get a faulty answer.
import { generateKeyPairSync } from "node:crypto";
import { text } from "node:stream/consumers";
import { decodeJwt, SignJWT } from "jose";
import Provider from "oidc-provider";

const [issuer, redirect, secret] = process.argv.slice(2);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();
const GROUPS = { olga: ["team-a"], guest: ["visitors"] };
const CHANGED_CLAIMS = {
  "wrong-nonce": { nonce: "another" },
  "wrong-audience": { aud: "another-client" },
  "wrong-issuer": { iss: "https://another.example.com" },
  "wrong-key": {},
  expired: { iat: 1_000_000_000, exp: 1_000_003_600 },
  "signed-again": {},
};

const provider = new Provider(issuer, {
  clients: [{ client_id: "rackjoin", client_secret: secret, redirect_uris: [redirect] }],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: "lab" }] },
  cookies: { keys: [secret] },
  pkce: { required: () => true },
  claims: { openid: ["sub"], email: ["email"], groups: ["groups"] },
  // Its own pages load a font from the internet.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => {
    context.body = JSON.stringify(error);
  },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.com`, groups: GROUPS[sub] ?? ["platform"] }),
  }),
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(context.req, context.res);
  if (context.method === "GET") {
    context.type = "html";
    context.body = `<link rel="icon" href="data:,">
      <form method="post"><label>Name <input name="name"></label><button>Go on</button></form>`;
    return;
  }
  const accountId = new URLSearchParams(await text(context.req)).get("name");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.use(async (context, next) => {
  await next();
  if (context.oidc?.route === "resume" && context.oidc.account?.accountId === "wrong-state") {
    context.set("location", context.response.get("location").replace("state=", "state=AAAA"));
  }
  const claims = context.body?.id_token && decodeJwt(context.body.id_token);
  if (claims && claims.sub in CHANGED_CLAIMS) {
    const token = new SignJWT({ ...claims, ...CHANGED_CLAIMS[claims.sub] });
    const signer = claims.sub === "wrong-key" ? newKey() : key;
    context.body.id_token = await token.setProtectedHeader({ alg: "RS256", kid: "lab" }).sign(signer);
  }
});

const { hostname, port } = new URL(issuer);
provider.listen(Number(port), hostname);
