/**
 * Calls A2A agents through a relay and a gateway: with the official SDK's client (`connect`, `openSession`),
 * or from any language through a local proxy (`startSidecar`).
 *
 * Traffic is under `cover` unless another profile is asked for. Nothing falls back to a direct interface, no URL that
 * an agent supplies is fetched, and no id of the caller's choosing joins two conversations.
 */
import type { Sidecar, SidecarOptions } from './sidecar/index.ts';

export { TacetError } from '@tacet/shared/errors';
export { INBOX } from './push/inbox.ts';
export { type Connection, connect, type Notification, openSession, type Session, type Target } from './sdk/index.ts';
export type { AgentOptions, ClientOptions } from './settings.ts';
export type { Sidecar, SidecarOptions };

/**
 * Serves private agents on a local port as ordinary A2A agents.
 *
 * @example
 * const sidecar = await startSidecar({ address, port: 8080 });
 */
export async function startSidecar(options: SidecarOptions): Promise<Sidecar> {
  // Loaded here, so that a program that only calls does not load a server.
  return (await import('./sidecar/index.ts')).startSidecar(options);
}
