// The data that exporters/html.py embeds in the page.
import { GLTFLoader, Matrix3, Matrix4, Vector3 } from "three";

export const scene = JSON.parse(document.getElementById("scene").textContent);
export const photo = document.getElementById("photo");
export const roomFromCamera = new Matrix4().set(...scene.room_from_camera.flat());

/** Returns the "unary" or the "combined" pose of `object`. Both have the same keys. */
export function getPose(object, poseKind) {
  return poseKind === "unary" ? object.unary : object;
}

/** Returns the matrix that maps the unit cube to a pose's cuboid in the camera frame. */
export function computeCameraFromCube({ center, size, rotation }) {
  return new Matrix4()
    .setFromMatrix3(new Matrix3().set(...rotation.flat()))
    .scale(new Vector3(...size))
    .setPosition(...center);
}

/** Returns each object's mesh from the .glb, in order, scaled to its combined size. */
export async function loadMeshes() {
  const binary = atob(document.getElementById("model").textContent);
  const gzipBytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) gzipBytes[index] = binary.charCodeAt(index);
  const stream = new Blob([gzipBytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { parser } = await new GLTFLoader().parseAsync(await new Response(stream).arrayBuffer(), "");
  return parser.getDependencies("mesh");
}
