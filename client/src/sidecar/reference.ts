/** The two paths that the cA2A reference implementation's own client calls. It signs and seals by itself. */
import { referenceFault, sendForTask, taskAccepted } from '@tacet/ca2a/extension';
import { encodeJson, errorObject, type Json, type JsonObject, parseJson } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { PrivateAgent } from '../calls/agent.ts';
import type { LocalRequest } from './request.ts';
import type { SidecarResponder } from './responder.ts';

export async function serveReference(
  request: LocalRequest,
  responder: SidecarResponder,
  agent: PrivateAgent,
): Promise<void> {
  const callOptions = { headers: request.headers, signal: responder.signal };
  try {
    const answer =
      request.verb === 'POST'
        ? taskAccepted((await agent.call('SendMessage', sendForTask(bodyOf(request)), callOptions)) as JsonObject)
        : await agent.offer(request.query.get('nonce') ?? '', callOptions);
    responder.json(200, encodeJson(answer as Json), 'application/json');
  } catch (error) {
    const { status, body } = referenceFault(errorObject(error));
    responder.json(status, encodeJson(body), 'application/json');
  }
}

function bodyOf({ body, tooLarge, mediaType }: LocalRequest): Json {
  if (tooLarge) throw tooLarge;
  if (mediaType !== 'application/json') throw new TacetError('TRANSPORT_ERROR', 'Send the task as application/json.');
  try {
    return parseJson(body);
  } catch (cause) {
    throw new TacetError('TRANSPORT_ERROR', messageOf(cause), { cause });
  }
}
