import { isDeepStrictEqual } from 'node:util';
import { checkVerifierSettings, verifierShape } from '@tacet/ca2a/verifier';
import { z } from 'zod';

/** An agent's `ca2a` key. */
export const verifierSchema = z
  .strictObject({
    ...verifierShape,
    mode: z
      .enum(['required', 'optional', 'off', 'passthrough'])
      .default('required')
      .describe('`optional` lets plain A2A by. `passthrough` leaves every check to middleware in the agent.'),
  })
  .superRefine((settings, context) => {
    if (settings.mode === 'required' || settings.mode === 'optional') checkVerifierSettings(settings, context);
    if (settings.mode !== 'passthrough') return;
    const defaults = z.object(verifierShape).parse({}) as Record<string, unknown>;
    for (const [key, value] of Object.entries(settings)) {
      if (key === 'mode' || isDeepStrictEqual(value, defaults[key])) continue;
      const message = "passthrough checks nothing here; move this setting to the agent's middleware";
      context.addIssue({ code: 'custom', path: [key], message });
    }
  })
  .describe('Verifies delegated authority (cA2A) before a send reaches this agent.');

export type GuardSettings = z.output<typeof verifierSchema>;
