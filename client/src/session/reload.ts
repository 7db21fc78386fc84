/**
 * What a reload may change of a session. Whatever shapes a running lane stays as it is, so that a reload which adds,
 * removes or re-keys agents looks from outside like none at all.
 */
import { type Reloadable, restartKeys } from '@tacet/runtime/reload';
import { gatewayShape, type SessionSettings } from '../settings.ts';
import { type GatewayPlan, witnessingFor } from './plan.ts';

/** These act inside the encryption, and on this machine. */
export const SESSION_RELOADS: Reloadable<SessionSettings> = {
  account: 'always',
  cardKeys: 'always',
  forwardHeaders: 'always',
  delegation: 'always',
  binding: 'always',
  keepMessageIds: 'always',
  urlParts: 'always',
  onProgress: 'always',
  onWarning: 'always',
};

/** Which changes to what the agents of one gateway, or behind one hub, say of its link need a restart. */
export function linkRestartKeys(
  running: GatewayPlan,
  next: GatewayPlan,
  settings: SessionSettings,
  isHub = false,
): string[] {
  const linkOf = (plan: GatewayPlan): Record<string, unknown> => {
    const { own, relays } = plan;
    const { profile, directory, ca, rate, ...rest } = Object.fromEntries(
      Object.entries({ ...settings, ...own }).filter(([key]) => key in gatewayShape),
    );
    // Behind a hub, only the hub's relays are used.
    return {
      witnessing: witnessingFor(plan, settings),
      profile,
      directory,
      ca,
      rate,
      ...(!isHub && rest),
      relay: isHub || !rest.via ? relays : undefined,
    };
  };
  const keys = restartKeys(linkOf(running), linkOf(next), { account: 'always' });
  return keys.map((key) => `the ${key} of ${isHub ? 'hub' : 'gateway'} ${running.key}`);
}
