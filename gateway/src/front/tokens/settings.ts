import { duration, integer } from '@tacet/runtime/settings';
import { A2A_METHODS, AGENT_NAME } from '@tacet/shared/call';
import { messageOf } from '@tacet/shared/errors';
import { ALL, MAX_BATCH, SCOPE_NAME, TokenKey } from '@tacet/shared/tokens';
import { z } from 'zod';

/** Requests name a key by one byte, which must differ among the keys of three periods. */
const MAX_SCOPES = 32;

const issuer = z.strictObject({
  name: z
    .string()
    .toLowerCase()
    .regex(/^(?:[a-z0-9.-]{1,253}|\[[0-9a-f:]{2,39}\])(?::\d{1,5})?$/, 'Give a host and an optional port, not a URL')
    .describe("The issuer's host, with its port unless that is the default"),
  keys: z
    .array(z.string().trim())
    .min(1)
    .max(4)
    .describe("The `token-key` values of type 2 from the issuer's directory"),
});

const scope = z.strictObject({
  agents: z
    .array(z.string().regex(AGENT_NAME, "Give an agent's name"))
    .min(1)
    .optional()
    .describe('The agents that these tokens reach; all unless set'),
  operations: z
    .array(z.enum(A2A_METHODS))
    .min(1)
    .optional()
    .describe('The A2A methods that they allow; all unless set'),
  issuer: issuer.optional().describe('An outside RFC 9578 issuer that signs these tokens in place of the gateway'),
});

const claim = z.string().regex(/^[\x21-\x7e]{1,100}$/, "Give a claim's name");

const oidc = z.strictObject({
  issuer: z.url({ protocol: /^https?$/ }).describe("The provider's issuer URL, exactly as its JWTs give it in `iss`"),
  audience: z.string().min(1).describe('What a JWT must have in `aud`. Use it for this gateway alone'),
  scopeClaim: claim.default('tacet_scopes').describe('The claim with the scopes: a list, or names between spaces'),
  quotaClaim: claim.default('tacet_quota').describe('The claim with the quota'),
  scopes: z
    .array(z.string().regex(SCOPE_NAME, "Give a scope's name"))
    .min(1)
    .optional()
    .describe('The scopes of a JWT without that claim, which is otherwise refused'),
  quota: integer(0).optional().describe('The quota of a JWT without that claim, which is otherwise refused'),
});
export type OidcSettings = z.output<typeof oidc>;

type Scopes = Record<string, z.output<typeof scope>>;

function checkScopes(scopes: Scopes, context: z.RefinementCtx): void {
  const refuse = (message: string, ...path: (string | number)[]): void =>
    context.addIssue({ code: 'custom', message, path });
  if (Object.keys(scopes).length > MAX_SCOPES) refuse(`Define at most ${MAX_SCOPES} scopes`);
  if (scopes[ALL]?.agents || scopes[ALL]?.operations) refuse('This scope is the whole gateway; name a new one', ALL);

  const seen: { key: TokenKey; issuerName: string }[] = [];
  for (const [name, { issuer }] of Object.entries(scopes)) {
    if (!SCOPE_NAME.test(name)) refuse('Name a scope with up to 64 of a-z, 0-9 and : . _ -', name);
    issuer?.keys.forEach((text, index) => {
      const refuseKey = (message: string): void => refuse(message, name, 'issuer', 'keys', index);
      try {
        const key = new TokenKey(Buffer.from(text, 'base64url'));
        for (const other of seen.filter((other) => other.key.truncatedId === key.truncatedId)) {
          if (Buffer.compare(other.key.id, key.id) === 0) refuseKey('This key is listed twice; a key has one scope');
          else if (other.issuerName === issuer.name)
            refuseKey("Another key's id ends in the same byte; ask for a new key");
        }
        seen.push({ key, issuerName: issuer.name });
      } catch (error) {
        refuseKey(messageOf(error));
      }
    });
  }
}

/** The gateway's settings that concern tokens. */
export const tokenSettings = {
  scopes: z
    .record(z.string(), scope)
    .superRefine(checkScopes)
    .default({})
    .describe('Kinds of token besides `all`, by name. Each one splits the crowd that a caller hides in'),
  voucherPeriod: duration('s', 1000, 7 * 86_400_000)
    .prefault('24h')
    .describe('How long vouchers last, and so how often a wallet shows its account. Rounded up to whole key periods'),
  tokenBatch: integer(1, MAX_BATCH).default(32).describe('The most plain tokens signed for one request'),
  oidc: oidc.optional().describe('An OpenID Connect provider whose subjects are accounts too'),
};

export type TokenSettings = z.output<z.ZodObject<typeof tokenSettings>>;

/** Every scope, with `all`, which needs no definition. */
export function scopesOf(config: Pick<TokenSettings, 'scopes'>): Map<string, Scopes[string]> {
  return new Map(Object.entries({ [ALL]: {}, ...config.scopes }));
}
