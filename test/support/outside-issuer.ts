import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { publicVerif, TOKEN_TYPES } from '@cloudflare/privacypass-ts';

/** An RFC 9578 issuer on loopback that signs with Cloudflare's library, for callers who show `secret`. */
export async function startOutsideIssuer(secret = 'issuer-secret') {
  const { BlindRSAMode, Issuer, TokenRequest, getPublicKeyBytes } = publicVerif;
  const pair = await Issuer.generateKey(BlindRSAMode.PSS, {
    modulusLength: 2048,
    publicExponent: Uint8Array.of(1, 0, 1),
  });
  const issuer = new Issuer(BlindRSAMode.PSS, 'issuer', pair.privateKey, pair.publicKey);
  const key = Buffer.from(await getPublicKeyBytes(pair.publicKey)).toString('base64url');

  const server = createServer(async (request, response) => {
    if (request.url === '/.well-known/private-token-issuer-directory') {
      response.end(
        JSON.stringify({ 'issuer-request-uri': '/sign', 'token-keys': [{ 'token-type': 2, 'token-key': key }] }),
      );
    } else if (request.url === '/sign' && request.headers.authorization === `Bearer ${secret}`) {
      const answer = await issuer.issue(
        TokenRequest.deserialize(TOKEN_TYPES.BLIND_RSA, Uint8Array.from(await buffer(request))),
      );
      response.setHeader('content-type', 'application/private-token-response').end(answer.serialize());
    } else {
      response.writeHead(403).end();
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const name = `127.0.0.1:${(server.address() as any).port}`;
  return { name, url: `http://${name}`, key, secret, close: () => void server.close().closeAllConnections() };
}
