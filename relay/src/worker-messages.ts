import type { Document, DocumentType } from './documents.ts';
import type { Plan } from './plan.ts';
import type { Sample } from './usage.ts';

export type ToWorker =
  | { readonly type: 'plan'; readonly plan: Plan; readonly logLevel: string }
  | { readonly type: 'document'; readonly key: string; readonly document: Document }
  | { readonly type: 'close'; readonly graceMs: number };

export type FromWorker =
  | { readonly type: 'loaded' }
  | { readonly type: 'serving'; readonly url: string }
  | { readonly type: 'failed'; readonly code: string; readonly message: string }
  | { readonly type: 'document'; readonly key: string; readonly path: string; readonly mediaType: DocumentType }
  | { readonly type: 'samples'; readonly samples: Sample[] };
