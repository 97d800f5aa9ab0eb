// The WebGL canvas: renders the scene in the active view, and reports clicks on objects.
import { Group, Raycaster, Scene, Vector2, WebGLRenderer } from "three";
import { photo, roomFromCamera } from "viewer/data.js";
import { layOutLabels } from "viewer/labels.js";
import { ObjectGroup } from "viewer/objects.js";
import { createCameraModel, createFloor, createLights } from "viewer/room.js";
import { createOrbitView, createPhotoView, createTopView } from "viewer/views.js";

// A pointer that moves further than this between press and release is dragging, not clicking.
const DRAG_THRESHOLD_PX = 4;

const container = document.getElementById("viewport");
const frame = document.getElementById("frame");
const canvas = frame.querySelector("canvas");

export class Viewport {
  constructor(meshes, state, selectObject) {
    this.state = state;
    this.renderer = new WebGLRenderer({ canvas, alpha: true, antialias: true });
    // The shadow map depends on the poses, not on the view.
    Object.assign(this.renderer.shadowMap, { enabled: true, autoUpdate: false });
    this.objects = new ObjectGroup(meshes);
    this.floor = createFloor();
    this.cameraModel = createCameraModel();
    const cameraFrame = new Group().add(this.objects, this.cameraModel);
    cameraFrame.applyMatrix4(roomFromCamera);
    this.room = new Scene().add(createLights(), this.floor, cameraFrame);

    this.views = {
      orbit: createOrbitView(canvas),
      above: createTopView(canvas),
      photo: createPhotoView(),
    };
    for (const { controls } of Object.values(this.views)) {
      controls?.addEventListener("change", () => this.requestRender());
    }
    new ResizeObserver(() => this.requestRender()).observe(container);
    canvas.addEventListener("webglcontextrestored", () => {
      this.shadowPoseKind = null;
      this.requestRender();
    });
    let pointerDown;
    canvas.addEventListener("pointerdown", (event) => (pointerDown = event));
    canvas.addEventListener("click", (event) => {
      const offset = [event.clientX - pointerDown.clientX, event.clientY - pointerDown.clientY];
      if (Math.hypot(...offset) <= DRAG_THRESHOLD_PX) selectObject(this.pickObject(event));
    });
  }

  get view() {
    return this.views[this.state.viewName];
  }

  /** Updates the view, the controls and the objects from `state`. */
  applyState() {
    const isPhotoView = this.state.viewName === "photo";
    container.dataset.view = this.state.viewName;
    photo.hidden = !isPhotoView;
    this.floor.visible = this.cameraModel.visible = !isPhotoView;
    // Applying the opacity to the rendered canvas keeps occluded surfaces hidden.
    canvas.style.opacity = isPhotoView ? this.state.opacity : 1;
    for (const view of Object.values(this.views)) {
      if (view.controls) view.controls.enabled = view === this.view;
    }
    document.getElementById("hint").textContent = this.view.hint;
    this.objects.applyState(this.state);
    this.requestRender();
  }

  /** Schedules at most one render per animation frame. Nothing is rendered while idle. */
  requestRender() {
    this.frameRequest ??= requestAnimationFrame(() => {
      this.frameRequest = null;
      this.renderFrame();
    });
  }

  renderFrame() {
    const { clientWidth, clientHeight } = container;
    const [width, height] = this.view.fitCamera(clientWidth || 1, clientHeight || 1);
    // A fractional offset would blur the canvas.
    frame.style.left = `${Math.floor((clientWidth - width) / 2)}px`;
    frame.style.top = `${Math.floor((clientHeight - height) / 2)}px`;
    const sizeKey = `${width} ${height} ${devicePixelRatio}`;
    if (sizeKey !== this.sizeKey) {
      this.sizeKey = sizeKey;
      Object.assign(frame.style, { width: `${width}px`, height: `${height}px` });
      this.renderer.setDrawingBufferSize(width, height, Math.min(devicePixelRatio, 2));
    }
    this.renderer.shadowMap.needsUpdate = this.shadowPoseKind !== this.state.poseKind;
    this.shadowPoseKind = this.state.poseKind;
    this.renderer.render(this.room, this.view.camera);
    layOutLabels(this.objects.nodes, this.view.camera, this.state.selectedIndex);
    container.dataset.rendered = "";
  }

  /** Returns the index of the object under a pointer event, or null. */
  pickObject({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = canvas;
    const point = new Vector2((2 * offsetX) / clientWidth - 1, 1 - (2 * offsetY) / clientHeight);
    const raycaster = new Raycaster();
    raycaster.setFromCamera(point, this.view.camera);
    return this.objects.findNearestHit(raycaster);
  }
}
