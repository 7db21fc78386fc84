import type { IncomingMessage, ServerResponse } from 'node:http';
import { errorObject } from '@tacet/shared/a2a';
import { referenceFault } from '../extension/index.ts';
import { nonceOf, type Verifier } from '../verifier/index.ts';

/**
 * Answers requests for an offer, in Express or `node:http`.
 *
 * @example
 * app.get(CHANNEL_PATH, channelEndpoint(verifier));
 */
export function channelEndpoint(
  verifier: Verifier,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  return async (request, response) => {
    const answer = ({ status, body }: { status: number; body: object }): void => {
      response.writeHead(status, { 'content-type': 'application/json', 'cache-control': 'no-store' });
      response.end(JSON.stringify(body));
    };
    try {
      answer({ status: 200, body: await verifier.offer(nonceOf(request.url ?? '')) });
    } catch (error) {
      answer(referenceFault(errorObject(error)));
    }
  };
}
