import { KeyObject } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { publicVerif, TOKEN_TYPES } from '@cloudflare/privacypass-ts';
import { blindSign } from '@tacet/shared/tokens';

/**
 * An RFC 9578 issuer on loopback, for callers who show `secret`. Cloudflare's library holds the event loop for seconds
 * to sign one token, so choose tacet's signer if other servers of this process must answer meanwhile.
 */
export async function startOutsideIssuer(signer: 'cloudflare' | 'tacet', secret = 'issuer-secret') {
  const { BlindRSAMode, Issuer, TokenRequest, getPublicKeyBytes } = publicVerif;
  const pair = await Issuer.generateKey(BlindRSAMode.PSS, {
    modulusLength: 2048,
    publicExponent: Uint8Array.of(1, 0, 1),
  });
  const issuer = new Issuer(BlindRSAMode.PSS, 'issuer', pair.privateKey, pair.publicKey);
  const key = Buffer.from(await getPublicKeyBytes(pair.publicKey)).toString('base64url');
  const privateKey = KeyObject.from(pair.privateKey);
  const sign = async (request) =>
    signer === 'tacet' ? blindSign(privateKey, request.blindedMsg) : (await issuer.issue(request)).serialize();

  const server = createServer(async (request, response) => {
    if (request.url === '/.well-known/private-token-issuer-directory') {
      response.end(
        JSON.stringify({ 'issuer-request-uri': '/sign', 'token-keys': [{ 'token-type': 2, 'token-key': key }] }),
      );
    } else if (request.url === '/sign' && request.headers.authorization === `Bearer ${secret}`) {
      const answer = await sign(
        TokenRequest.deserialize(TOKEN_TYPES.BLIND_RSA, Uint8Array.from(await buffer(request))),
      );
      response.setHeader('content-type', 'application/private-token-response').end(answer);
    } else {
      response.writeHead(403).end();
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const name = `127.0.0.1:${(server.address() as any).port}`;
  return { name, url: `http://${name}`, key, secret, close: () => void server.close().closeAllConnections() };
}
