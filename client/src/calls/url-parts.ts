import { type Json, type JsonObject, objectsIn, textOf, visitResult } from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Warn } from '../session/warnings.ts';

/** Fetching such a part would show the caller's address, and when it is at work, to a host that the agent chose. */
export function checkUrlParts(method: A2AMethod, result: Json, policy: 'warn' | 'refuse', warn: Warn): void {
  // A history repeats the caller's own messages. Anywhere else that role is only the agent's word.
  const repeated = new Set<JsonObject>();
  visitResult(method, result, (node) => {
    for (const message of objectsIn(node.history)) if (message.role === 'ROLE_USER') repeated.add(message);
    if (repeated.has(node)) return;
    const holders = [node, ...objectsIn(node.artifacts), ...objectsIn([node.artifact ?? null])];
    const parts = holders.flatMap((holder) => objectsIn(holder.parts));
    if (!parts.some(({ url }) => url != null && !/^data:/i.test(textOf(url)))) return;
    if (policy === 'refuse') {
      throw new TacetError(
        'URL_PART_REFUSED',
        'The agent answered with a part given by URL. Ask it for the bytes, or allow such parts with --url-parts warn.',
      );
    }
    warn('An agent answered with a part given by URL. Fetching it shows your address to a host that the agent chose.');
  });
}
